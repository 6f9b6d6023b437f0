package main

import (
	"context"
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"

	"github.com/quic-go/quic-go"
	"github.com/quic-go/quic-go/http3"
)

func runServer(tlsConfig *tls.Config, config *quic.Config) error {
	certs := os.Getenv("CERTS")
	identity, err := tls.LoadX509KeyPair(filepath.Join(certs, "cert.pem"), filepath.Join(certs, "priv.key"))
	if err != nil {
		return err
	}
	tlsConfig.Certificates = []tls.Certificate{identity}
	root, err := os.OpenRoot(os.Getenv("WWW"))
	if err != nil {
		return err
	}
	socket, err := net.ListenPacket("udp", net.JoinHostPort(os.Getenv("IP"), os.Getenv("PORT")))
	if err != nil {
		return err
	}
	transport := quic.Transport{
		Conn:                socket,
		VerifySourceAddress: func(net.Addr) bool { return testcase == "retry" },
	}
	listener, err := transport.ListenEarly(tlsConfig, config)
	if err != nil {
		return err
	}
	if tlsConfig.NextProtos[0] == http3.NextProtoH3 {
		server := http3.Server{Handler: http.FileServerFS(root.FS())}
		return server.ServeListener(listener)
	}
	for {
		conn, err := listener.Accept(context.Background())
		if err != nil {
			return err
		}
		go serveStreams(conn, root)
	}
}

func serveStreams(conn *quic.Conn, root *os.Root) {
	for {
		stream, err := conn.AcceptStream(context.Background())
		if err != nil {
			log.Print(err)
			return
		}
		go func() {
			if err := answer(stream, root); err != nil {
				log.Print(err)
				stream.CancelWrite(1)
			}
		}()
	}
}

func answer(stream *quic.Stream, root *os.Root) error {
	request, err := io.ReadAll(stream)
	if err != nil {
		return err
	}
	file, err := root.Open(strings.TrimPrefix(strings.TrimSpace(string(request)), "GET /"))
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err := io.Copy(stream, file); err != nil {
		return err
	}
	return stream.Close()
}
