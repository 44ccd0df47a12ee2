-- @input pages
SELECT day, sum(visits) AS visits FROM {{ pages }} GROUP BY day ORDER BY day;
