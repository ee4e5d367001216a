# `docker compose up` needs no settings. For a public server, set PRIVSURV_DOMAIN.
name: privsurv

services:
  # Makes a random database password at the first start, so that there is no default.
  password:
    image: postgres:17
    entrypoint: [sh, -c]
    command:
      - test -s /secrets/database || head -c 24 /dev/urandom | base64 > /secrets/database
    volumes: [secrets:/secrets]
    network_mode: none

  database:
    image: postgres:17  # A later major version cannot open this version's volume.
    environment:
      POSTGRES_USER: privsurv
      POSTGRES_PASSWORD_FILE: /secrets/database
    volumes: [database:/var/lib/postgresql/data, "secrets:/secrets:ro"]
    networks: [inside]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=privsurv]
      interval: 2s
      retries: 60
    depends_on:
      password: {condition: service_completed_successfully}
    restart: unless-stopped

  server:
    build: .
    deploy:
      replicas: ${PRIVSURV_SERVERS:-1}
    environment:
      PRIVSURV_DATABASE_URL: postgresql://privsurv@database/privsurv
      PRIVSURV_DATABASE_PASSWORD_FILE: /secrets/database
      PRIVSURV_ADMIN_TOKEN: ${PRIVSURV_ADMIN_TOKEN:-}
      PRIVSURV_MAX_QUERY_SECONDS: ${PRIVSURV_MAX_QUERY_SECONDS:-}
      PRIVSURV_MAX_QUERIES: ${PRIVSURV_MAX_QUERIES:-}
      PRIVSURV_MAX_UPLOADS: ${PRIVSURV_MAX_UPLOADS:-}
      PRIVSURV_CACHE_MB: ${PRIVSURV_CACHE_MB:-}
    volumes: ["secrets:/secrets:ro"]
    networks: [inside]
    depends_on:
      database: {condition: service_healthy}
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 35s
    restart: unless-stopped

  proxy:
    image: caddy:2.11
    environment:
      PRIVSURV_DOMAIN: ${PRIVSURV_DOMAIN:-localhost}
      PRIVSURV_TLS_LINE: ${PRIVSURV_TLS:+tls ${PRIVSURV_TLS}}
    ports: ["80:80", "443:443"]
    volumes: ["./deploy:/etc/caddy:ro", certificates:/data]
    networks: [inside, outside]
    depends_on:
      server: {condition: service_healthy}
    stop_grace_period: 35s
    restart: unless-stopped

networks:
  inside: {internal: true}
  outside:

volumes:
  database:
  secrets:
  certificates:
