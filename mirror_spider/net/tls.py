"""Whose certificates are trusted, and what to do about one that is not."""

import os
import ssl

import certifi

_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR")
# OpenSSL's X509_V_ERR codes.
_OUT_OF_DATE = (9, 10)
_WRONG_NAME = (62, 64)


def named_authorities() -> dict[str, str]:
    return {name: os.environ[name] for name in _VARIABLES if os.environ.get(name)}


def system_authorities() -> str | None:
    """None where Python comes without any, as python.org's does for macOS."""
    paths = ssl.get_default_verify_paths()
    if paths.cafile:
        return paths.cafile
    if paths.capath and os.listdir(paths.capath):
        return paths.capath
    return None


def tls_context() -> ssl.SSLContext:
    if not named_authorities():
        return ssl.create_default_context(cafile=None if system_authorities() else certifi.where())
    context = ssl.create_default_context()
    # From 3.13 Python wants extensions that `openssl req -x509` leaves out of an authority. The operator has
    # named this one, so it is checked as earlier Pythons check it: by chain, name and dates.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


def certificate_advice(error: Exception) -> str:
    code = getattr(error, "verify_code", None)
    if code in _OUT_OF_DATE:
        return "check this machine's clock, or tell the site's operator"
    if code in _WRONG_NAME:
        return "use the name that the certificate is for"
    named = named_authorities()
    if not named:
        return "for a private authority, or a proxy that inspects TLS, set SSL_CERT_FILE"
    file = named.get("SSL_CERT_FILE")
    if file:
        if not os.access(file, os.R_OK):
            return f"SSL_CERT_FILE names {file}, which cannot be read"
        return f"add its authority, in PEM, to {file}"
    return f"add its authority, in PEM, to {named['SSL_CERT_DIR']}, and run `openssl rehash` on that folder"
