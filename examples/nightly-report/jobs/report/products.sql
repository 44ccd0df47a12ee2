-- @input orders

SELECT product, count(*) AS orders, sum(amount) AS revenue
FROM {{ orders }}
GROUP BY product
ORDER BY revenue DESC;
