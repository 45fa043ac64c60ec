"""The image's health check: exit with 0 if the server in this container is ready."""

import http.client
import os
import socket
import ssl
import sys

port = int(os.environ["VIEWFUSE_PORT"])
try:
    if os.environ.get("VIEWFUSE_TLS_CLIENT_CA"):
        # There is no client certificate here. The port opens once the models are loaded.
        socket.create_connection(("127.0.0.1", port)).close()
        sys.exit(0)
    if os.environ.get("VIEWFUSE_TLS_CERT"):
        # The certificate names the public host, and this call never leaves the container.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        connection = http.client.HTTPSConnection("127.0.0.1", port, context=context)
    else:
        connection = http.client.HTTPConnection("127.0.0.1", port)
    connection.request("GET", "/health/ready")
    status = connection.getresponse().status
except OSError as error:
    sys.exit(f"no answer: {error}")
sys.exit(0 if status == 200 else f"not ready: status {status}")
