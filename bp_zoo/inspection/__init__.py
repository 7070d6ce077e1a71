"""`inspect`: how a data set is read, as text, as a table and as a picture."""
