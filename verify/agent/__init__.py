"""The modules that are joined into the agent. They need Python 3.8 and its standard library only."""
