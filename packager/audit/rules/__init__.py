"""The built-in rules, one module a family. They register through the same hook as a plugin's."""
