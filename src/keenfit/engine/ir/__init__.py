"""Expression graphs: their operations, their structure and their text."""
