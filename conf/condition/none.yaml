# None, unless the data bring their own: data.target of a table, or data.conditions of a folder.
