"""These modules define expression graphs: their operations, their structure and their text."""
