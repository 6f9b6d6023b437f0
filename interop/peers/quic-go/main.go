// A quic-go endpoint that follows the QUIC Interop Runner's contract, with the
// additions that docs/testing.md lists.
package main

import (
	"crypto/tls"
	"errors"
	"log"
	"os"
	"time"
	_ "unsafe" // for go:linkname

	"github.com/quic-go/quic-go"
)

// crypto/tls has no setting for the TLS 1.3 suites.

//go:linkname suitesWithAES crypto/tls.defaultCipherSuitesTLS13
var suitesWithAES []uint16

//go:linkname suitesWithoutAES crypto/tls.defaultCipherSuitesTLS13NoAES
var suitesWithoutAES []uint16

// At 30% loss a handshake can take longer than the default timeouts allow.
const patience = 2 * time.Minute

var testcase = os.Getenv("TESTCASE")

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	keyLog, err := os.Create(os.Getenv("SSLKEYLOGFILE"))
	if err != nil {
		return err
	}
	tlsConfig := &tls.Config{KeyLogWriter: keyLog, NextProtos: []string{os.Getenv("ALPN")}}
	config := &quic.Config{Versions: []quic.Version{quic.Version1}}
	switch testcase {
	case "chacha20":
		suitesWithAES = []uint16{tls.TLS_CHACHA20_POLY1305_SHA256}
		suitesWithoutAES = suitesWithAES
	case "multiconnect":
		config.HandshakeIdleTimeout = patience
		config.MaxIdleTimeout = patience
	case "v2direct":
		config.Versions = []quic.Version{quic.Version2}
	case "zerortt":
		config.Allow0RTT = true
	}
	switch os.Getenv("ROLE") {
	case "client":
		return runClient(tlsConfig, config)
	case "server":
		return runServer(tlsConfig, config)
	}
	return errors.New("ROLE must be client or server")
}
