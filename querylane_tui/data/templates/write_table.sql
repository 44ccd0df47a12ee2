-- @kind export
-- @description Writes its input to a database table
-- @input source
-- @param table: table
COPY (SELECT * FROM {{ source }}) TO {{ table }};
