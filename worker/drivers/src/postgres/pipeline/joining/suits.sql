-- Whether a statement means the same when it is joined to many rows. A name counts as everything that it could stand for.
-- $1 its text, $2 its names, $3 its verb, $4 the table that it changes, $5 the columns that it sets, $6 its parameters' types.
-- Objects below 16384 are the server's own.
WITH target AS (
  SELECT oid, relispartition OR relhassubclass OR relhasrules OR relrowsecurity OR relkind <> 'r' AS is_special
  FROM pg_catalog.pg_class WHERE oid = pg_catalog.to_regclass(NULLIF($4, ''))
), changing AS (
  SELECT attnum FROM pg_catalog.pg_attribute
  WHERE attrelid = (SELECT oid FROM target) AND (attname = ANY ($5) OR attgenerated <> '')
), hidden_calls AS (
  SELECT oprcode::pg_catalog.oid AS oid FROM pg_catalog.pg_operator
  -- Keywords such as IN and LIKE stand for operators too.
  WHERE oid >= 16384 AND pg_catalog.strpos($1 || ' <= >= <> !~~*', oprname::text) > 0
  UNION ALL SELECT castfunc FROM pg_catalog.pg_cast WHERE oid >= 16384
  UNION ALL SELECT refobjid FROM pg_catalog.pg_depend
  WHERE refclassid = 'pg_catalog.pg_proc'::pg_catalog.regclass AND CASE classid
    WHEN 'pg_catalog.pg_constraint'::pg_catalog.regclass THEN
      (SELECT contypid <> 0 OR conrelid = (SELECT oid FROM target) FROM pg_catalog.pg_constraint WHERE oid = objid)
    WHEN 'pg_catalog.pg_attrdef'::pg_catalog.regclass THEN
      (SELECT $3 = 'Insert' AND adrelid = (SELECT oid FROM target) FROM pg_catalog.pg_attrdef WHERE oid = objid)
    WHEN 'pg_catalog.pg_type'::pg_catalog.regclass THEN
      (SELECT typtype = 'd' AND typdefault IS NOT NULL FROM pg_catalog.pg_type WHERE oid = objid)
  END
)
SELECT pg_catalog.json_build_object(
  'timeout', EXTRACT(epoch FROM pg_catalog.current_setting('statement_timeout')::interval)::pg_catalog.float8,
  'arrays', ARRAY(
    SELECT (SELECT typarray::bigint FROM pg_catalog.pg_type WHERE oid = given AND typarray <> 0 AND typdelim = ','
            AND typcategory NOT IN ('A', 'C', 'P'))
    FROM pg_catalog.unnest($6) WITH ORDINALITY AS types (given, place) ORDER BY place),
  'columns', ARRAY(
    SELECT pg_catalog.json_build_array(attname, atttypid::bigint) FROM pg_catalog.pg_attribute
    WHERE attrelid = (SELECT oid FROM target) AND attname = ANY ($2) AND attnum > 0
      AND attnum NOT IN (SELECT attnum FROM changing)
      AND (attcollation = 0 OR (SELECT collisdeterministic FROM pg_catalog.pg_collation WHERE oid = attcollation))))::text
-- The server itself has settled on one plan for all values.
WHERE EXISTS (SELECT FROM pg_catalog.pg_prepared_statements WHERE statement = $1 AND generic_plans > 0)
  AND NOT EXISTS (
    SELECT FROM pg_catalog.pg_proc WHERE proname = ANY ($2) AND prorettype <> 'pg_catalog.trigger'::pg_catalog.regtype AND (
      provolatile = 'v' OR oid >= 16384 AND (provolatile = 's' OR prokind = 'a') OR proretset AND $3 <> 'Select'
      OR proname = 'statement_timestamp'))
  AND NOT EXISTS (SELECT FROM hidden_calls WHERE (SELECT provolatile <> 'i' FROM pg_catalog.pg_proc WHERE oid = hidden_calls.oid))
  AND NOT EXISTS (SELECT FROM pg_catalog.pg_operator WHERE oid >= 16384 AND oprname = '=' AND oprleft < 16384 AND oprright < 16384)
  AND CASE WHEN $3 = 'Select' THEN NOT EXISTS (
    SELECT FROM pg_catalog.pg_class
    WHERE relname = ANY ($2)
      AND (pg_catalog.pg_table_is_visible(oid) OR 'pg_temp' = ANY ($2)
           OR (SELECT nspname = ANY ($2) FROM pg_catalog.pg_namespace WHERE oid = relnamespace))
      AND (relkind IN ('v', 'f') OR relrowsecurity OR relhassubclass AND EXISTS (SELECT FROM pg_catalog.pg_foreign_table)))
  ELSE (SELECT NOT is_special FROM target)
    -- Only a foreign key's check against rows that stay as they are may fire.
    AND NOT EXISTS (
      SELECT FROM pg_catalog.pg_trigger
      WHERE tgrelid = (SELECT oid FROM target)
        AND tgtype & CASE $3 WHEN 'Insert' THEN 4 WHEN 'Delete' THEN 8 ELSE 16 END <> 0
        AND (NOT tgisinternal OR tgdeferrable OR $3 = 'Delete' OR $3 = 'Insert' AND tgconstrrelid = tgrelid))
    -- Whether values clash would depend on the order of the rows.
    AND NOT EXISTS (
      SELECT FROM pg_catalog.pg_index
      WHERE $3 = 'Update' AND indrelid = (SELECT oid FROM target) AND (indisunique OR indisexclusion)
        AND (indexprs IS NOT NULL OR indpred IS NOT NULL OR EXISTS (SELECT FROM changing WHERE attnum = ANY (indkey))))
  END
