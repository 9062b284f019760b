"""Each request, with its reply and the reply's checks, is one module here.

The module of the same name in `client_app.handlers` answers it.
"""
