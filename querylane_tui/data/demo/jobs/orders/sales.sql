-- @description Paid orders, each with its customer
-- @input paid
-- @input customers
-- @param large: number

-- @output sales
WITH customer AS (
    SELECT unnest(customers, max_depth := 2) FROM {{ customers }}
)
SELECT o.id, o.placed, c.name AS customer, c.address.country, o.sku, o.amount
FROM {{ paid }} AS o
LEFT JOIN customer AS c ON c.id = o.customer_id
ORDER BY o.id;

-- @message
SELECT 'info' AS level, count(*) || ' sales of ' || {{ large }} || ' or more' AS message
FROM {{ sales }}
WHERE amount >= {{ large }};

-- @test every_sale_has_a_customer
SELECT * FROM {{ sales }} WHERE customer IS NULL;
