-- @kind source
-- @description Reads a database table
-- @param table: table
SELECT * FROM {{ table }};
