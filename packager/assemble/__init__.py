"""From a release and its sources to wheels and an archive."""
