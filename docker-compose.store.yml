# docker compose -f docker-compose.yml -f docker-compose.store.yml up
services:
  viewfuse:
    depends_on:
      postgres:
        # The server needs no database in order to start.
        condition: service_started
    environment:
      - VIEWFUSE_API_KEY=${VIEWFUSE_API_KEY:?a server with a store needs an API key}
      - VIEWFUSE_STORE=postgresql://viewfuse@postgres/viewfuse
      - PGPASSWORD=${POSTGRES_PASSWORD:?choose a password for the database}

  postgres:
    image: postgres:17.6
    user: postgres
    read_only: true
    tmpfs: [/tmp, "/var/run/postgresql:mode=1777"]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    environment:
      - POSTGRES_USER=viewfuse
      - POSTGRES_PASSWORD=${POSTGRES_PASSWORD:?choose a password for the database}
    volumes:
      - store:/var/lib/postgresql/data
    restart: unless-stopped

volumes:
  store:
