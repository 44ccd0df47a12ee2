-- @kind export
-- @description Writes its input to a file
-- @input source
-- @param destination: destination
COPY (SELECT * FROM {{ source }}) TO {{ destination }};
