"""Code whose effect a spawned child must see. A case is a first cell, a second one, and what the child is asked."""
# ruff: noqa: E501

MODULES = {
    "options.py": """
import argparse, os, threading
WIDTH, DEPTH, GONE = 128, 2, 0
NAMES, SIZES, MODELS = ["base"], {"small": {"width": 1}, "old": 0}, {}
UNSET, LOCK, PID, BYTES = object(), threading.Lock(), os.getpid(), bytearray(2)
FLAGS = argparse.Namespace(lr=0.1)
_connection = None
class Layer:
    units = 1
    def describe(self): return "plain"
DEFAULT = Layer()
def configure(depth):
    global DEPTH
    DEPTH = depth
def register(cls):
    assert cls.__name__ not in MODELS
    return MODELS.setdefault(cls.__name__, cls)
def pick(value=UNSET): return value is UNSET
def scale(): return 1
def connection():
    global _connection
    _connection = _connection or open(os.devnull)
    return "open"
""",
    "early.py": "from options import WIDTH",
    "late.py": "from options import WIDTH\nAREA = WIDTH * WIDTH",
    "plugin.py": "import options\n@options.register\nclass FromPlugin: pass",
    "more/extra.py": "VALUE = 5",
}

CASES = {
    "class attribute": (
        "class Window:\n    width, gone = 128, 0",
        "Window.width = 512; del Window.gone; Window.area = lambda self: self.width ** 2",
        "(Window.width, hasattr(Window, 'gone'), Window().area())",
    ),
    "default": ("width = 128\ndef sized(n=width, *, m=width): return n, m, width", "width = 512", "sized()"),
    "class body": ("conf = {'w': 1}\nclass Sized: w = conf['w']", "conf['w'] = 2", "(Sized.w, conf)"),
    "function attribute": ("def tagged(): return tagged.tag", "tagged.tag = 3", "tagged()"),
    "named tuple": (
        "import collections, typing\nItem = collections.namedtuple('Item', 'text label', defaults=[1])",
        "class Pair(typing.NamedTuple):\n    a: int\n    b: int = 2",
        "(Item('a', 3).label, Item('b')._replace(label=4), Pair(1)._asdict())",
    ),
    "made by a call": (
        "import dataclasses, enum\nMade = type('Made', (), {'x': 1}); Mode = enum.Enum('Mode', 'A B')",
        "Row = dataclasses.make_dataclass('Row', ['a']); Made.x = 2",
        "(Made().x, list(Mode), Row(1))",
    ),
    "dataclass": (
        "@dataclasses.dataclass(frozen=True)\nclass Point:\n    x: int\n"
        "    tags: tuple = dataclasses.field(default_factory=tuple)",
        "origin = Point(0); places = {origin: 'o'}",
        "(dataclasses.asdict(Point(1)), dataclasses.replace(origin, x=2), places[Point(0)])",
    ),
    "enum": (
        "class Colour(enum.Enum):\n    RED, GREEN = (1, 'r'), (2, 'g')\n"
        "    def __init__(self, number, letter): self.letter = letter",
        "class Level(enum.IntFlag):\n    A = 1; B = 2\nclass Split(str, enum.Enum):\n    VAL = 'val'\nchosen = [Colour.RED]",
        "(chosen[0] is Colour.RED, Colour((2, 'g')).letter, Level.A | Level.B, Split('val') == 'val', list(Split))",
    ),
    "redefined": (
        "class Base:\n    def name(self): return 'old'\nclass Derived(Base):\n"
        "    def name(self): return super().name() + '!'\ndef helper(): return 1\nkept = helper",
        "class Base:\n    def name(self): return 'new'\ndef helper(): return 2",
        "(Derived().name(), Base().name(), issubclass(Derived, Base), kept(), helper())",
    ),
    "branch": ("if width:\n    class Chosen: x = 1\nelse:\n    class Chosen: x = 2", "", "Chosen.x"),
    "closure": (
        "def counter():\n    n = 0\n    def up():\n        nonlocal n\n        n += 1\n    return up, lambda: n",
        "up, read = counter(); up(); adders = [lambda x, k=k: x + k for k in (1, 2)]",
        "(up(), read(), [add(1) for add in adders])",
    ),
    "decorators": (
        "import contextlib, functools\n@functools.lru_cache(maxsize=8)\ndef fib(n): return n < 2 or fib(n - 1) + fib(n - 2)\n"
        "@contextlib.contextmanager\ndef opened(n=width): yield n\n@functools.singledispatch\ndef kind(x): return 'any'",
        "@kind.register\ndef _(x: int): return 'int'\nhalf = functools.partial(pow, 0.5)",
        "(fib(9), fib.cache_info().maxsize, opened().__enter__(), kind(1), kind(''), half(2))",
    ),
    "descriptors": (
        "class Slotted:\n    __slots__ = ('a', '__b')\n    def __init__(self): self.a = self.__b = 1\n"
        "    @property\n    def b(self): return self.__b\n    @classmethod\n    def make(cls): return cls()",
        "class Lazy:\n    @functools.cached_property\n    def x(self): return 4\n    z = staticmethod(len)\nslotted = Slotted()",
        "(Slotted.make().b, slotted.a, hasattr(slotted, '__dict__'), Lazy().x, [n for n in vars(Lazy) if n[0] != '_'])",
    ),
    "registry": (
        "seen = []\nclass Task:\n    known = seen\n    def __init_subclass__(cls, key): seen.append((key, cls))",
        "class One(Task, key=1): pass\nclass Two(Task, key=2): pass",
        "([(key, cls.__name__) for key, cls in seen], Task.known is seen, seen[0][1] is One)",
    ),
    "metaclass": (
        "class Counting(type):\n    made = 0\n    def __init__(cls, *more): Counting.made += 1",
        "class Counted(metaclass=Counting): pass",
        "(type(Counted).__name__, Counting.made)",
    ),
    "abstract and generic": (
        "import abc, inspect\nclass Shape(abc.ABC):\n    @abc.abstractmethod\n    def area(self): ...\n"
        "T = typing.TypeVar('T')\nclass Box(typing.Generic[T]): pass",
        "Shape.register(int)\nclass Entry(typing.TypedDict):\n    a: int",
        "(inspect.isabstract(Shape), isinstance(1, Shape), Box[int].__args__, Entry(a=1), inspect.getsource(helper))",
    ),
    "one object, two names": (
        "first = []; second = first; holder = {'it': first}",
        "",
        "first is second is holder['it']",
    ),
    "cycle": (
        "left = Window(); right = Window(); left.other, right.other = right, left",
        "",
        "left.other.other is left",
    ),
    "what only source can make": (
        "import ctypes, threading\nclass Guarded:\n    lock = threading.Lock()\n"
        "def locking(lock=threading.Lock()): return lock.locked()",
        "class Record(ctypes.Structure):\n    _fields_ = [('a', ctypes.c_int)]",
        "(Guarded.lock.locked(), locking(), Record(3).a)",
    ),
    "module": (
        "import options, early, plugin",
        "options.WIDTH = 512; options.NEW = Item('n'); del options.GONE; options.configure(9)\nimport late",
        "(options.WIDTH, options.NEW, hasattr(options, 'GONE'), options.DEPTH, early.WIDTH, late.AREA)",
    ),
    "a module's containers": (
        "from options import SIZES, UNSET",
        "options.NAMES.append('mine'); SIZES['small']['width'] = 7; SIZES.pop('old'); options.BYTES[0] = 1",
        "(options.NAMES, options.SIZES, SIZES is options.SIZES, options.pick(UNSET), options.BYTES)",
    ),
    "a module's objects": (
        "options.Layer.units = 3; options.DEFAULT.name = 'd'; options.FLAGS.lr = 0.5",
        "scale = options.scale; options.scale = lambda: scale() + 1; options.Layer.describe = lambda self: 'patched'",
        "(options.Layer.units, vars(options.DEFAULT), options.FLAGS, options.scale(), options.DEFAULT.describe())",
    ),
    "a module's registry": (
        "@options.register\nclass Mine(options.Layer): pass",
        "",
        "(list(options.MODELS), Mine.units)",
    ),
    "a module's own state": ("import os", "options.connection()", "(options.PID == os.getpid(), options.connection())"),
    "library": (
        "import json, string, textwrap, http.client\nfrom mimetypes import suffix_map\nstring.digits = '01'",
        "http.client._MAXHEADERS = 7; suffix_map['.x'] = '.y'; setattr(textwrap.TextWrapper, 'mine', 2)",
        "(string.digits, http.client._MAXHEADERS, __import__('mimetypes').suffix_map['.x'], textwrap.TextWrapper.mine)",
    ),
    "a library's list": ("import mimetypes", "mimetypes.knownfiles.append('mine')", "mimetypes.knownfiles[-2:]"),
    "patched library": (
        "import math, shlex\nquote, gamma = shlex.quote, math.gamma",
        "shlex.quote = lambda text: quote(text) + '!'; math.gamma = lambda x: gamma(x) + 1",
        "(shlex.join(['a b']), math.gamma(3))",
    ),
    "settings": (
        "import csv, decimal, logging, random, sys, warnings\ndecimal.getcontext().prec = 3; csv.field_size_limit(99)",
        "def seed(): random.seed(4)\nseed(); logging.basicConfig(level=logging.ERROR); warnings.simplefilter('ignore')",
        "(decimal.Decimal(1) / 3, csv.field_size_limit(), random.random(), logging.root.level, warnings.filters[0])",
    ),
    "path and variables": (
        "sys.path.append('more'); os.environ['SPAWN_CASE'] = 'a'",
        "import extra; os.environ['SPAWN_CASE'] = 'b'",
        "(extra.VALUE, os.environ['SPAWN_CASE'])",
    ),
}
