-- @kind export
-- @description Writes its input to a file, in the format of the file's suffix
-- @input source
-- @param destination: destination
COPY (SELECT * FROM {{ source }}) TO {{ destination }};
