import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.net.InetAddress;
import java.net.Socket;
import java.nio.charset.StandardCharsets;
import javax.net.ssl.SSLParameters;
import javax.net.ssl.SSLServerSocket;
import javax.net.ssl.SSLServerSocketFactory;
import javax.net.ssl.SSLSocket;
import javax.net.ssl.SSLSocketFactory;

/** One end of mutual TLS, on the stores that the javax.net.ssl properties name. */
public final class Peer {
  private static final String ANSWER = "HTTP/1.1 200";

  /** With an address and a port it is a server, and with none a client. */
  public static void main(String[] arguments) throws IOException {
    if (arguments.length == 2) {
      serve(InetAddress.getByName(arguments[0]), Integer.parseInt(arguments[1]));
    }
    // Each line asks for one connection: an address, a port and the name to verify.
    var requests = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String line = requests.readLine(); line != null; line = requests.readLine()) {
      String[] words = line.split(" ");
      try {
        System.out.println(call(words[0], Integer.parseInt(words[1]), words[2]));
      } catch (IOException error) {
        System.out.println(error);
      }
    }
  }

  private static void serve(InetAddress address, int port) throws IOException {
    var factory = SSLServerSocketFactory.getDefault();
    try (var listener = (SSLServerSocket) factory.createServerSocket(port, 50, address)) {
      listener.setNeedClientAuth(true);
      while (true) {
        try (var socket = listener.accept()) {
          socket.setTcpNoDelay(true);
          socket.getOutputStream().write(ANSWER.getBytes(StandardCharsets.UTF_8));
        } catch (IOException error) {
          System.err.println(error);
        }
      }
    }
  }

  private static String call(String address, int port, String name) throws IOException {
    var factory = (SSLSocketFactory) SSLSocketFactory.getDefault();
    try (var socket = (SSLSocket) factory.createSocket(new Socket(address, port), name, port, true)) {
      SSLParameters parameters = socket.getSSLParameters();
      parameters.setEndpointIdentificationAlgorithm("HTTPS");
      socket.setSSLParameters(parameters);
      socket.setTcpNoDelay(true);
      socket.setSoTimeout(30_000);
      byte[] answer = socket.getInputStream().readNBytes(ANSWER.length());
      // A session that is resumed would show no certificate.
      socket.getSession().invalidate();
      return new String(answer, StandardCharsets.UTF_8);
    }
  }
}
