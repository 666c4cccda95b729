"""The certificates with which a cluster's machines recognise each other and encrypt their traffic.

Ray checks a peer's certificate against its IP address, which the head cannot know beforehand. So
each machine derives the same certificate authority from the token, and uses it to sign a
certificate for its own addresses.
"""

import datetime
import ipaddress
import os
import shutil
import socket
import ssl
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Literal

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from kraal._system import files
from kraal.remote import _addresses
from kraal.remote._errors import ClusterError
from kraal.remote._ray import keys

Security = Literal["plain", "trusted", "untrusted"]

_AUTHORITY_FILE = "kraal-authority.pem"


def set_by_user() -> bool:
    """Whether Ray's variables name the user's certificates, not those of a parent's connection."""
    is_on = os.environ.get("RAY_USE_TLS", "").lower() in ("1", "true")
    return is_on and not os.environ.get("RAY_TLS_CA_CERT", "").endswith(_AUTHORITY_FILE)


def without_own_certificates() -> dict[str, str]:
    """Ray's settings for the user's certificates if there are any, and else for no encryption."""
    return {} if set_by_user() else {"RAY_USE_TLS": "0"}


def issue(folder: Path) -> dict[str, str]:
    """Write this machine's certificate into a private folder, and return Ray's settings for it."""
    authority, signer = _authority()
    key = ec.generate_private_key(ec.SECP256R1())
    ips = map(ipaddress.ip_address, {"127.0.0.1", *_addresses.of_this_machine()})
    names = x509.SubjectAlternativeName([x509.DNSName("localhost"), *map(x509.IPAddress, ips)])
    certificate = _sign("Kraal machine", key, signer, names, authority.subject)
    secret = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    own, trusted = folder / "machine.pem", folder / _AUTHORITY_FILE
    own.write_bytes(certificate.public_bytes(Encoding.PEM) + secret)
    trusted.write_bytes(authority.public_bytes(Encoding.PEM))
    return {
        "RAY_USE_TLS": "1",
        "RAY_TLS_SERVER_CERT": str(own),
        "RAY_TLS_SERVER_KEY": str(own),
        "RAY_TLS_CA_CERT": str(trusted),
        # With TLS, gRPC reports an error whenever a process exits, although all is well.
        "GRPC_VERBOSITY": os.environ.get("GRPC_VERBOSITY", "NONE"),
    }


def issue_for(owner: object) -> dict[str, str]:
    """The same, in a folder that lasts as long as `owner`. Ray reads it for every new peer."""
    parent = os.environ.get("KRAAL_NODE_FOLDER")  # a node clears up after the processes it kills
    folder, pid = tempfile.mkdtemp(prefix="kraal-tls-", dir=parent), os.getpid()

    def remove() -> None:
        if os.getpid() == pid:  # and not in a forked child
            shutil.rmtree(folder, ignore_errors=True)

    weakref.finalize(owner, remove)
    files.make_private(Path(folder))
    return issue(Path(folder))


def probe(connection: socket.socket) -> Security:
    """Find out what the peer speaks. On a mismatch, Ray would only retry until it times out.

    This serves the error messages. Ray checks the certificate itself before it sends anything.
    """
    ip, port = connection.getpeername()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.set_alpn_protocols(["h2"])
    with suppress(OSError, KeyError):  # with no authority, nobody is trusted
        if set_by_user():
            context.load_verify_locations(os.environ["RAY_TLS_CA_CERT"])
        else:
            context.load_verify_locations(cadata=_authority()[0].public_bytes(Encoding.DER))
    try:
        with context.wrap_socket(connection) as secured:
            certificate = secured.getpeercert(binary_form=True)
    except ssl.SSLCertVerificationError:
        return "untrusted"
    except ssl.SSLError as error:  # with TLS 1.2, it may already have asked for our certificate
        return "trusted" if "ALERT" in (error.reason or "") else "plain"
    except ConnectionError:
        return "plain"
    if certificate and not set_by_user() and ip not in (own := _addresses_in(certificate)):
        outward = [each for each in own if not each.startswith("127.")] or own
        raise ClusterError(
            f"The head that answers at {ip}:{port} knows itself as {' or '.join(outward)}, and "
            "its certificate holds only there. Use the address that `xparl start` printed."
        )
    return "trusted"


def _addresses_in(certificate: bytes) -> list[str]:
    extensions = x509.load_der_x509_certificate(certificate).extensions
    names = extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    return sorted(map(str, names.get_values_for_type(x509.IPAddress)))


def _authority() -> tuple[x509.Certificate, ec.EllipticCurvePrivateKey]:
    """Machines with the same token get the same key and name, which is all that TLS compares."""
    secret = int.from_bytes(keys.derive("certificate authority"))
    key = ec.derive_private_key(secret // 2 + 1, ec.SECP256R1())  # it must be below the order
    return _sign("Kraal cluster", key, key, x509.BasicConstraints(ca=True, path_length=0)), key


def _sign(
    name: str,
    key: ec.EllipticCurvePrivateKey,
    signer: ec.EllipticCurvePrivateKey,
    extension: x509.ExtensionType,
    issuer: x509.Name | None = None,
) -> x509.Certificate:
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    builder = x509.CertificateBuilder(
        issuer_name=issuer or subject,
        subject_name=subject,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        # A certificate holds as long as its token does, whatever a machine's clock says.
        not_valid_before=datetime.datetime(1970, 1, 1),
        not_valid_after=datetime.datetime(9999, 12, 31),
    )
    return builder.add_extension(extension, critical=False).sign(signer, hashes.SHA256())
