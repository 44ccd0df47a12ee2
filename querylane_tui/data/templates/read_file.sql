-- @kind source
-- @description Reads a file or a glob
-- @param path: file
SELECT * FROM {{ path }};
