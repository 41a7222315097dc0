-- Makes a server, a project and the current schema, all named :project.
\set ECHO none
\set endpoint `echo $DATAHUB_ENDPOINT`
\set access_id `echo $DATAHUB_ACCESS_ID`
\set access_key `echo $DATAHUB_ACCESS_KEY`
CREATE SERVER :project FOREIGN DATA WRAPPER datahub_fdw
    OPTIONS (endpoint :'endpoint', project :'project');
CREATE USER MAPPING FOR CURRENT_USER SERVER :project
    OPTIONS (access_id :'access_id', access_key :'access_key');
CALL datahub.create_project(:'project', :'project');
CREATE SCHEMA :project;
SET search_path = :project;
SET TimeZone = 'UTC';
SET DateStyle = 'ISO';
\set ECHO all
