-- @description Each day's revenue, by the country that each customer was in on that day
-- @input orders
-- @input customers

SELECT o.placed AS day, c.country, count(*) AS orders, sum(o.amount) AS revenue
FROM {{ orders }} AS o
LEFT JOIN {{ customers }} AS c
    ON c.id = o.customer_id
    AND CAST(c.valid_from AS DATE) <= o.placed
    AND (c.valid_to IS NULL OR o.placed < CAST(c.valid_to AS DATE))
GROUP BY ALL
ORDER BY ALL;
