import sys

from sos_k8strain.cli.main import main

sys.exit(main())
