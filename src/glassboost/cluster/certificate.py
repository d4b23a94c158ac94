"""A TLS certificate for one job, where the engine has none that Python can use."""

import secrets
import ssl
import tempfile
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from glassboost.cluster.network import Tls
from glassboost.foundation.errors import GlassboostError


@dataclass(frozen=True)
class JobCertificate:
    """Every member of the job presents it, and trusts no other. It pickles, and it is a secret.

    `ssl` reads a private key only from a file. So the key is encrypted, and its password is never
    written: not even a process that is killed at that moment leaves a usable key on the disk.
    """

    certificate: bytes
    encrypted_key: bytes = field(repr=False)
    password: bytes = field(repr=False)

    @classmethod
    def new(cls) -> "JobCertificate":
        """Only this needs `cryptography`, so the workers do not."""
        try:
            from cryptography import x509
        except ImportError as error:
            raise GlassboostError(
                "The workers encrypt their traffic with a certificate that this process makes: "
                "`pip install cryptography`. To train in plain text, pass "
                "`coll_cfg=Config(tls=False)`."
            ) from error
        from cryptography.hazmat.primitives import hashes, serialization
        from cryptography.hazmat.primitives.asymmetric import ec

        key, password = ec.generate_private_key(ec.SECP256R1()), secrets.token_hex(32).encode()
        name = x509.Name.from_rfc4514_string("CN=glassboost job")
        certificate = x509.CertificateBuilder(
            issuer_name=name,
            subject_name=name,
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
            # Trust in it ends with the job. Near dates would only fail hosts with a wrong clock.
            not_valid_before=datetime(1970, 1, 1, tzinfo=UTC),
            not_valid_after=datetime(9999, 12, 31, tzinfo=UTC),
        ).sign(key, hashes.SHA256())
        pem, encryption = (
            serialization.Encoding.PEM,
            serialization.BestAvailableEncryption(password),
        )
        encrypted_key = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, encryption)
        return cls(certificate.public_bytes(pem), encrypted_key, password)

    def contexts(self) -> Tls:
        tls = Tls(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "job.pem")
            path.write_bytes(self.encrypted_key + self.certificate)
            for context in tls:
                context.minimum_version = ssl.TLSVersion.TLSv1_3
                context.check_hostname = False  # The certificate names a job, not a host.
                context.verify_mode = ssl.CERT_REQUIRED
                context.load_verify_locations(cadata=self.certificate.decode())
                context.load_cert_chain(path, password=self.password)
        return tls
