"""All that is shipped to pods: standard library only, Python 3.9 and later.

Pods load this folder under another package name, so its modules import each other relatively.
"""
