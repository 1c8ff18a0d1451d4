package peers;

import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonGenerator;
import java.io.IOException;

/** A result that goes to Redis as a JSON object. */
interface Entry {
  JsonFactory JSON = new JsonFactory();

  String redisKey();

  /** Writes the object's fields in sorted order, as etl does. */
  void writeFields(JsonGenerator json) throws IOException;
}
