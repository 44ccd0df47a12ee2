-- @kind export
-- @description Sends its input to an HTTP API
-- @input source
-- @param request: request
COPY (SELECT * FROM {{ source }}) TO {{ request }};
