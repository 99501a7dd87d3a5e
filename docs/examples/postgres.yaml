# A PostgreSQL primary and its standby behind one address. docs/database.md explains it.
interfaces: [eth0]

pools:
  - name: db
    backends: [192.0.2.21, 192.0.2.22]
    health:
      command: >-
        psql -h "$RINGLB_ADDRESS" -U ringlb -d postgres -wAtXc 'select pg_is_in_recovery()'
        | grep -qx f
      interval: 1s
      timeout: 3s
    all_down: refuse
    on_down: reset

services:
  - name: postgres
    listen: 203.0.113.1:5432
    pool: db
