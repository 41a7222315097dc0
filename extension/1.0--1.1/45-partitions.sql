CREATE PROCEDURE datahub.maintain_partitions(table_name regclass)
    LANGUAGE c AS 'MODULE_PATHNAME', 'datahub_maintain_partitions';
COMMENT ON PROCEDURE datahub.maintain_partitions IS
    'creates a table''s next num_precreate partitions, and drops those beyond num_retention';
