-- @description The orders that have one status. Both `paid` and `refunded` link to this file.
-- @input orders
-- @param status: choice(paid|open|refunded)

-- @output chosen
SELECT * FROM {{ orders }} WHERE status = {{ status }};

-- @message
SELECT 'info' AS level, count(*) || ' ' || {{ status }} || ' orders' AS message
FROM {{ chosen }};

-- @message
SELECT 'warning' AS level, 'Order ' || id || ' has no amount' AS message
FROM {{ chosen }}
WHERE amount IS NULL;
