"""These are the problems on which ``search.py`` measures the search for the best minimum.

``families`` lists the models, ``data`` draws their data, and ``forms`` states each problem in ways that should not
matter, for which ``rewriting`` changes the models.
"""
