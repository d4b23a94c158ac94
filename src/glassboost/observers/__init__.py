"""Ready-made listeners: the text log, breakpoints, and those that the environment asks for."""
