"""Certificates for `xparl start --tls`.

Ray checks a peer's certificate against its IP address, which the head cannot know beforehand. So
machines share a small certificate authority, with which each signs a certificate for itself.
"""

import datetime
import ipaddress
import os
import shutil
import socket
import ssl
import tempfile
import weakref
from pathlib import Path
from typing import Literal

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from kraal.remote import _addresses
from kraal.remote._errors import ClusterError
from kraal.remote._ray import home

REMEDY = "Copy ~/.kraal/tls.pem from the machine that ran `xparl start --tls`."


def authority_path() -> Path:
    return home.folder() / "tls.pem"


def set_by_user() -> bool:
    """Whether Ray's own variables turn TLS on, with certificates that are not ours to make."""
    return os.environ.get("RAY_USE_TLS", "").lower() in ("1", "true")


def create_authority() -> None:
    """Make this machine's authority, unless it has one."""
    key = _new_key()
    certificate = _sign("Kraal cluster", key, key, x509.BasicConstraints(ca=True, path_length=0))
    home.create_secret(authority_path(), _pem(certificate, key))


def issue(folder: Path) -> dict[str, str]:
    """Write this machine's certificate into a private folder, and return Ray's settings for it."""
    authority, signer = _load_authority()
    key = _new_key()
    ips = map(ipaddress.ip_address, {"127.0.0.1", *_addresses.of_this_machine()})
    names = x509.SubjectAlternativeName([x509.DNSName("localhost"), *map(x509.IPAddress, ips)])
    own, trusted = folder / "machine.pem", folder / "authority.pem"
    own.write_bytes(_pem(_sign("Kraal machine", key, signer, names, authority.subject), key))
    trusted.write_bytes(_pem(authority))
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
    folder, pid = tempfile.mkdtemp(prefix="kraal-tls-"), os.getpid()

    def remove() -> None:
        if os.getpid() == pid:  # and not in a forked child
            shutil.rmtree(folder, ignore_errors=True)

    weakref.finalize(owner, remove)
    return issue(Path(folder))


def probe(connection: socket.socket) -> Literal["plain", "trusted", "untrusted"]:
    """Find out what the peer speaks. On a mismatch, Ray would only retry until it times out."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False  # Ray does that
    context.set_alpn_protocols(["h2"])
    try:
        if set_by_user():
            context.load_verify_locations(os.environ["RAY_TLS_CA_CERT"])
        else:
            context.load_verify_locations(authority_path())
    except (OSError, KeyError):
        pass  # then nobody is trusted
    try:
        context.wrap_socket(connection).close()
    except ssl.SSLCertVerificationError:
        return "untrusted"
    except ssl.SSLError as error:  # with TLS 1.2, it may already have asked for our certificate
        return "trusted" if "ALERT" in (error.reason or "") else "plain"
    except ConnectionError:
        return "plain"
    return "trusted"


def _load_authority() -> tuple[x509.Certificate, ec.EllipticCurvePrivateKey]:
    try:
        pem = home.read_secret(authority_path())
        key = serialization.load_pem_private_key(pem, None)
        if isinstance(key, ec.EllipticCurvePrivateKey):
            return x509.load_pem_x509_certificate(pem), key
    except (OSError, ValueError, TypeError):
        pass
    raise ClusterError(f"{authority_path()} is missing or damaged. Delete what is there. {REMEDY}")


def _new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def _sign(
    name: str,
    key: ec.EllipticCurvePrivateKey,
    signer: ec.EllipticCurvePrivateKey,
    extension: x509.ExtensionType,
    issuer: x509.Name | None = None,
) -> x509.Certificate:
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    now = datetime.datetime.now(datetime.UTC)
    builder = x509.CertificateBuilder(
        issuer_name=issuer or subject,
        subject_name=subject,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - datetime.timedelta(days=2),  # machines' clocks differ
        not_valid_after=now + datetime.timedelta(days=20 * 365),
    )
    return builder.add_extension(extension, critical=False).sign(signer, hashes.SHA256())


def _pem(certificate: x509.Certificate, key: ec.EllipticCurvePrivateKey | None = None) -> bytes:
    secret = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()) if key else b""
    return certificate.public_bytes(Encoding.PEM) + secret
