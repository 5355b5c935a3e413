"""What runs inside a sandbox. It needs Python 3.11 and the standard library, nothing else.

    host <-- stdin, stdout --> supervisor <-- socket --> interpreter
                                    \\--> bash

The supervisor never runs the code it is given. The interpreter, a fork of it, does.
"""
