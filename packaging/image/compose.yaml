# Serves /export from one volume. No container engine has run this file; see docs/installing.md.
name: pacenfs

services:
  pacenfs:
    image: localhost/pacenfs:0.1.0
    pull_policy: never
    command: ["--allow", "192.168.1.0/24"]
    # Rules go by a client's address and port, which a published port may hide.
    network_mode: host
    volumes:
      - data:/data
    restart: unless-stopped
    # Longer than stop_timeout, so that the server can flush.
    stop_grace_period: 45s

volumes:
  data:
