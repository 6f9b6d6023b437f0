package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/quic-go/quic-go"
	"github.com/quic-go/quic-go/http3"
)

// ticketCache tells when a ticket has come, so that the next connection can resume.
type ticketCache struct {
	tls.ClientSessionCache
	arrived chan struct{}
}

func (c ticketCache) Put(key string, session *tls.ClientSessionState) {
	c.ClientSessionCache.Put(key, session)
	select {
	case c.arrived <- struct{}{}:
	default:
	}
}

func runClient(tlsConfig *tls.Config, config *quic.Config) error {
	// The contract for measurements gives a client no certificates.
	tlsConfig.InsecureSkipVerify = testcase == "goodput" && os.Getenv("CERTS") == ""
	if !tlsConfig.InsecureSkipVerify {
		authority, err := os.ReadFile(filepath.Join(os.Getenv("CERTS"), "ca.pem"))
		if err != nil {
			return err
		}
		tlsConfig.RootCAs = x509.NewCertPool()
		tlsConfig.RootCAs.AppendCertsFromPEM(authority)
	}

	var urls []*url.URL
	for request := range strings.FieldsSeq(os.Getenv("REQUESTS")) {
		parsed, err := url.Parse(request)
		if err != nil {
			return err
		}
		urls = append(urls, parsed)
	}

	switch testcase {
	case "multiconnect":
		for one := range slices.Chunk(urls, 1) {
			if err := fetchAll(one, tlsConfig, config, nil); err != nil {
				return err
			}
		}
		return nil
	case "resumption", "zerortt":
		cache := ticketCache{tls.NewLRUClientSessionCache(1), make(chan struct{}, 1)}
		tlsConfig.ClientSessionCache = cache
		if err := fetchAll(urls[:1], tlsConfig, config, cache.arrived); err != nil {
			return err
		}
		urls = urls[1:]
	}
	return fetchAll(urls, tlsConfig, config, nil)
}

func newTransport(server *net.UDPAddr) (*quic.Transport, error) {
	var local net.UDPAddr
	if server.IP.IsLoopback() {
		local.IP = server.IP
	}
	socket, err := net.ListenUDP("udp", &local)
	return &quic.Transport{Conn: socket}, err
}

// fetchAll downloads the URLs in parallel on one connection.
func fetchAll(urls []*url.URL, tlsConfig *tls.Config, config *quic.Config, ticket <-chan struct{}) error {
	server, err := net.ResolveUDPAddr("udp", urls[0].Host)
	if err != nil {
		return err
	}
	transport, err := newTransport(server)
	if err != nil {
		return err
	}
	dial := transport.Dial
	if testcase == "zerortt" {
		dial = transport.DialEarly
	}
	conn, err := dial(context.Background(), server, tlsConfig, config)
	if err != nil {
		return err
	}
	defer conn.CloseWithError(0, "")

	get := func(target *url.URL) (io.Reader, error) { return getPlain(conn, target) }
	if tlsConfig.NextProtos[0] == http3.NextProtoH3 {
		client := new(http3.Transport).NewClientConn(conn)
		get = func(target *url.URL) (io.Reader, error) { return getHTTP3(client, target) }
	}
	results := make(chan error)
	for _, target := range urls {
		go func() { results <- download(get, target) }()
	}
	if testcase == "migration" {
		err = migrate(conn, server)
	}
	for range urls {
		err = errors.Join(err, <-results)
	}
	if err == nil && ticket != nil {
		select {
		case <-ticket:
		case <-conn.Context().Done():
			return errors.New("no ticket came")
		}
	}
	return err
}

func migrate(conn *quic.Conn, server *net.UDPAddr) error {
	time.Sleep(500 * time.Millisecond)
	transport, err := newTransport(server)
	if err != nil {
		return err
	}
	newPath, err := conn.AddPath(transport)
	if err != nil {
		return err
	}
	if err := newPath.Probe(conn.Context()); err != nil {
		return err
	}
	return newPath.Switch()
}

func getPlain(conn *quic.Conn, target *url.URL) (io.Reader, error) {
	stream, err := conn.OpenStreamSync(context.Background())
	if err != nil {
		return nil, err
	}
	if _, err := fmt.Fprintf(stream, "GET %s\r\n", target.Path); err != nil {
		return nil, err
	}
	return stream, stream.Close()
}

func getHTTP3(client *http3.ClientConn, target *url.URL) (io.Reader, error) {
	request := &http.Request{Method: http.MethodGet, URL: target, Header: http.Header{}}
	if testcase == "zerortt" {
		request.Method = http3.MethodGet0RTT
	}
	response, err := client.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s: %s", target, response.Status)
	}
	return response.Body, nil
}

func download(get func(*url.URL) (io.Reader, error), target *url.URL) error {
	body, err := get(target)
	if err != nil {
		return err
	}
	file, err := os.Create(filepath.Join(os.Getenv("DOWNLOADS"), path.Base(target.Path)))
	if err != nil {
		return err
	}
	_, err = io.Copy(file, body)
	return errors.Join(err, file.Close())
}
