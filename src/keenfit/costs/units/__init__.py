"""These modules convert or refuse a model whose data has units, since the model itself gets plain numbers."""
