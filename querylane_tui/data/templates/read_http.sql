-- @kind source
-- @description Reads an HTTP API, every page
-- @param request: request
SELECT * FROM {{ request }};
