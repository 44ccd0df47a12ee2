-- @kind source
-- @description The payments that changed since the last good run
-- @param since: watermark(updated_at) = "1970-01-01T00:00:00Z"
-- @param api: request

SELECT * FROM {{ api }};
