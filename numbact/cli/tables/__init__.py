"""Tables of numbers in text, as people, programs and spreadsheets save them."""
