"""The built-in rules, one module a family. They register through the same hook as a plugin's."""

from packager.audit.rules import imports, paths, size

BUILT_IN = (imports, paths, size)
