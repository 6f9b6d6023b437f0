#!/usr/bin/env bash
# shellcheck source=benches/highway/implementations/common.sh
source ./common.sh
ciphers aes aes-software chacha20
use nginx
suite=TLS_AES_128_GCM_SHA256
[[ $CIPHER != chacha20 ]] || suite=TLS_CHACHA20_POLY1305_SHA256
cat >"$LOGS/server.conf" <<END
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {}
http {
    access_log off;
    $(printf '%s_temp_path tmp; ' client_body proxy fastcgi uwsgi scgi)
    server {
        listen $(address) ssl;
        ssl_protocols TLSv1.3;
        ssl_conf_command Ciphersuites $suite;
        ssl_certificate "$CERTS/cert.pem";
        ssl_certificate_key "$CERTS/priv.key";
        root "$WWW";
    }
}
END
exec "${program[@]}" -p "$LOGS" -c server.conf -e stderr "${options[@]}"
