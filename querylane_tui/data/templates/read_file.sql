-- @kind source
-- @description Reads a file, or every file that matches a glob
-- @param path: file
SELECT * FROM {{ path }};
