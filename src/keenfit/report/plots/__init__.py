"""Drawing with Matplotlib, which is imported only here."""
