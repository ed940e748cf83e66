"""These readers turn other people's files into records: texts, tables, n-best lists and ARPA."""
