# For --web.config.file. Paths are relative to this file. Keep either part, or both.
# What Slurm's PrivateData hides goes only to clients that give a certificate or a password.
tls_server_config:
  cert_file: server.pem
  key_file: server.key
  # Without these two, any client may connect.
  client_auth_type: RequireAndVerifyClientCert
  client_ca_file: ca.pem
  # Needed if users' machines or the nodes have certificates from the same authority.
  # client_allowed_sans: [prometheus.example.org]

basic_auth_users:
  # In the place of HASH, the output of: htpasswd -nBC 10 '' | tr -d ':'
  prometheus: HASH
