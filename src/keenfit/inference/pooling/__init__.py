"""A global fit has many data sets, with a few parameters that all share and others that are each set's own.

Its Hessian is an arrow whose blocks are a batch. The one loop runs on two levels: on the shared parameters, and for
each value of those on all the sets at once, each with a trust region of its own.

``layout`` says which parameter is which; ``of_batch`` and ``of_sum`` read that from a request. ``groups`` holds the
data sets, ``profile`` is their objective, and ``term`` makes a term of it. ``sets`` judges each set, ``rounds``
alternates that with descents, ``starts`` searches, and ``fitting`` leads the whole. ``errors`` and ``record`` make the
result.
"""
