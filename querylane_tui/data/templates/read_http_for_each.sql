-- @kind source
-- @description Makes a request for each row of another node
-- @input source
-- @param request: request
SELECT * FROM {{ request }};
