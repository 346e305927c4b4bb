"""`--shapes`: a user's list of cases, one in each row of a spreadsheet."""
