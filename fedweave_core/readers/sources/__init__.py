"""Each way in gives the same Sheet: a table, a folder of classes, logs, or Python values."""
