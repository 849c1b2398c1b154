"""The parent of the modules that plug-in files are loaded as.

A spawned process imports it when it unpickles a plug-in's object, and so loads the files first.
"""

from hypersurv.core.registry import load_inherited_plugins

load_inherited_plugins()
